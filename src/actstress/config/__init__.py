"""The params file, overrides, sweep grids and plug-in checksums."""
