from installer.users import user, world  # noqa: F401
