"""Column layouts of the supported flow formats. To add one, add a module that defines `LAYOUT`."""
