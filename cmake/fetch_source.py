"""Saves a source package from the package indexes that pip is set up to use.

`pip download` would also install the package's build tools and run them, so this uses only pip's finder.
"""

import argparse
import sys
from pathlib import Path

from pip._internal.cli.cmdoptions import make_target_python
from pip._internal.commands.download import DownloadCommand


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("archive", type=Path, help="where to save it, under the file name that the index has")
    arguments = parser.parse_args()

    command = DownloadCommand("download", "")
    options, _ = command.parse_args(["--no-binary", arguments.project])
    with command._build_session(options) as session:
        finder = command._build_package_finder(options, session, make_target_python(options))
        for candidate in finder.find_all_candidates(arguments.project):
            if candidate.link.filename == arguments.archive.name:
                reply = session.get(candidate.link.url_without_fragment, headers={"Accept-Encoding": "identity"})
                reply.raise_for_status()
                arguments.archive.write_bytes(reply.content)
                return 0
    print(f"pip's indexes cannot be reached, or have no {arguments.archive.name}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
