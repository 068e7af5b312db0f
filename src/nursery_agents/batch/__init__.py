"""Task files, templates and reports, for the command line. Private."""
