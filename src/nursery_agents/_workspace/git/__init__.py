"""Git, and the user's repository.

`running` runs git, and `objects` asks git about commits and trees. `repository` finds a repository,
reads its refs and adds to it. `sandbox_notes` tells when a repository is a sandboxed agent's, so
that git must be confined there.
"""

from .objects import (
    find_differences,
    find_latest,
    has_more,
    list_new_objects,
    object_names,
    read_changes,
)
from .repository import (
    PREFIX,
    Repository,
    RepositoryFinder,
    find_commit,
    find_repository,
    is_shared_ref,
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
    "find_commit",
    "find_differences",
    "find_latest",
    "find_repository",
    "has_more",
    "is_shared_ref",
    "list_new_objects",
    "object_names",
    "parse_refs",
    "read_changes",
    "require_free_prefix",
    "resolve_base",
]
