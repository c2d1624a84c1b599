"""From the captures of all files to one launch. `launch.py` calls the other modules in turn."""
