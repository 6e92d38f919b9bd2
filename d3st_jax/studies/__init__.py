"""Many experiments as one table. The bundled studies' files lie here too."""
