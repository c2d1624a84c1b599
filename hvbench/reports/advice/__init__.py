"""From a change that the step model priced to what the user types, in the terms of their own program."""
