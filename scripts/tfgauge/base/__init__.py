"""What every tool needs: the command line, files, tables and the machine.

It imports no other folder.
"""
