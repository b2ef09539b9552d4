"""Tells PyInstaller what an application needs in order to compile at run time.

The frontend reads source text, both the user's and that of its own NumPy functions, and PyInstaller
keeps only bytecode by default.
"""

import os
from pathlib import Path
from typing import Any

from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_data_files, collect_submodules

from dataflow.support.pyinstaller import without_comments

module_collection_mode = "py"
datas = collect_data_files("dataflow", includes=["**/*.c", "**/*.h", "**/*.css", "**/*.js"])
# These are imported by name, on first use.
hiddenimports = ["islpy", "pyopencl"]
hiddenimports += collect_submodules("dataflow", lambda name: "pyinstaller" not in name)


def hook(api: Any) -> None:
    """Keep the source of each script and module that imports the package, without its comments."""
    for importer, _ in api.module_graph.get_importers("dataflow"):
        is_script = os.path.isfile(importer)  # which is named by its path
        file = Path(importer if is_script else api.module_graph.find_node(importer).filename)
        if file.suffix == ".py" and importer.partition(".")[0] != "dataflow":
            names = [] if is_script else importer.split(".")
            folder = Path(*(names if file.stem == "__init__" else names[:-1]))
            copy = Path(CONF["workpath"], "sources", folder, file.name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(without_comments(file), "utf-8")
            api.add_datas([(str(copy), str(folder))])
