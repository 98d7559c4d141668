"""AMD Quark's configurations."""
