"""What every part needs: errors, files, output folders, checksums, caches and the machine."""
