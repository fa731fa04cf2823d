"""A file for each kind of layer, named as in `model.name`. Each defines `Layer`, a `cell.Cell`."""
