"""Recipes: known good schedules, saved as JSON. docs/recipes.md describes the format."""
