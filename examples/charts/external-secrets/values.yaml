certController: {create: false}
webhook:
  # The webhook exits if its leaf ends within this time, which is 90 days by default.
  lookaheadInterval: 24h
