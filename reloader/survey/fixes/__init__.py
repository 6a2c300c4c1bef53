"""Say what to do about a finding, in words and as commands that can be pasted."""
