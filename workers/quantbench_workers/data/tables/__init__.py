"""Tables, in any of the forms that people save them in."""
