"""The library's functions, which `kasr` offers under their own names."""
