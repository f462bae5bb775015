"""For `submit`: copies the user's modules that some modules may import, and runs none of them.

Its arguments are the manifest's folder, the folder of the copies, and the names of the modules.
"""

import sys

from packrun._worker import imports, loading

loading.install(*sys.argv[1:3])
pending = [file for name in sys.argv[3:] for file in imports.files_named(name)]
copied = set()
while pending:
    if (file := pending.pop()) not in copied:
        copied.add(file)
        pending += imports.files_imported_by(file)  # which reads it, and so leaves a copy
