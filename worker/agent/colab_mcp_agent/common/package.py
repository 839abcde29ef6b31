"""Where this version of the agent is installed."""

import os

FOLDER = os.path.dirname(os.path.dirname(__file__))
PARENT_FOLDER, NAME = os.path.split(FOLDER)
