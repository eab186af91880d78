"""What any command needs: flags, files, errors, tables and the machine."""
