"""Tells PyInstaller what an application needs in order to compile at run time.

The frontend reads source text, both the user's and that of its own NumPy functions, and PyInstaller
keeps only bytecode by default.
"""

import os
from typing import Any

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

module_collection_mode = "py"
datas = collect_data_files("dataflow", includes=["**/*.c", "**/*.h", "**/*.css", "**/*.js"])
# These are imported by name, on first use.
hiddenimports = ["islpy", "pyopencl"]
hiddenimports += collect_submodules("dataflow", lambda name: "pyinstaller" not in name)


def hook(api: Any) -> None:
    """Keep the source of each script and module that imports the package."""
    for importer, _ in api.module_graph.get_importers("dataflow"):
        if os.path.isfile(importer) and importer.endswith(".py"):  # a script is named by its path
            api.add_datas([(importer, ".")])
        elif importer.partition(".")[0] != "dataflow":
            api.set_module_collection_mode(importer, "py")
