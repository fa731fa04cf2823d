"""All that is kept on disk: files first, and then a manifest that commits them. No folder is renamed."""
