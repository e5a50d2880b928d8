"""To search for longer, and at random: pytest tests/properties --hypothesis-profile=thorough"""

from hypothesis import settings

settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
