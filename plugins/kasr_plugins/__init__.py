"""The built-in plugins. They use only the API that a third-party package can use."""
