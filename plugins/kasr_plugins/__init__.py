"""The plugins that come with kasr. They use only what any other package could."""
