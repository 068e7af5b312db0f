"""Git, and the user's repository.

`running` runs git and reads what git prints. `repository` finds a repository, reads its refs and
adds to it. `sandbox_notes` tells when a repository is a sandboxed agent's, so that git is confined.
"""

from .repository import (
    PREFIX,
    Repository,
    RepositoryFinder,
    find_repository,
    is_shared_ref,
    list_new_objects,
    parse_refs,
    require_free_prefix,
    resolve_base,
)
from .running import LOCATING_VARIABLES, Git, WorktreeError, as_lines, as_records

__all__ = [
    "LOCATING_VARIABLES",
    "PREFIX",
    "Git",
    "Repository",
    "RepositoryFinder",
    "WorktreeError",
    "as_lines",
    "as_records",
    "find_repository",
    "is_shared_ref",
    "list_new_objects",
    "parse_refs",
    "require_free_prefix",
    "resolve_base",
]
