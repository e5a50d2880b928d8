"""A WordPress site's hooks as typed events, and its Action Scheduler's queue."""

from ensue.wordpress.events import (
    Comment,
    CommentPosted,
    HookFired,
    Post,
    PostSaved,
    PostStatusChanged,
    User,
    UserLoggedIn,
    UserRegistered,
    UserUpdated,
    WooWebhook,
    WordPressEvent,
)
from ensue.wordpress.site import Site

__all__ = [
    "Comment",
    "CommentPosted",
    "HookFired",
    "Post",
    "PostSaved",
    "PostStatusChanged",
    "Site",
    "User",
    "UserLoggedIn",
    "UserRegistered",
    "UserUpdated",
    "WooWebhook",
    "WordPressEvent",
]
