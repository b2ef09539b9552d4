"""Python steps: Python runs a function that does not compile whole, and calls compiled parts.

Before a function runs, `sites` numbers the places where a part could start, and `instrument` makes
the function ask at each. While it runs, `scope` answers, by the function's `plan`. At a site's
first visit, `partition` finds the largest of the `parts` that compiles, whose function comes from
`outlining`, and whose `inputs` are read by `paths`. `callees` leads on into helpers, and `stepper`
is the entry. For a GPU, `device_scope` keeps arrays there across the steps that `touching` clears.
"""
