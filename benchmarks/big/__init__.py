"""A large, lived-in database: the app that owns it, its seeder, and its dashboard's pages."""
