"""What each command does. `reshuffle.cli` parses the arguments and imports only the one that runs."""
