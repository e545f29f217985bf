"""DVC-specific code for the scripts in `stages/`."""
