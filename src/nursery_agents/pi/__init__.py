"""All that is Pi: its protocol, arguments and install. Private."""
