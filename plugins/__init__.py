"""User plug-ins, which params reference by dotted path. See docs/plugins.md."""
