"""To be deleted once nothing imports from here."""

from .search_programs import search_path as search_path
