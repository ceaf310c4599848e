"""What the supervisor and the agents say to each other. Standard library only.

1. The launcher starts an agent with an `AgentConfig` on its command line (`config.py`), and the
   attempt's secret in its environment.
2. The agent opens two TCP connections to the supervisor, one for control and one for output. On
   each, both ends prove that they know the secret (`wire.py`), and the agent says `Hello`.
3. On the control connection the agent sends events and heartbeats, and receives commands
   (`messages.py`). On the other it sends pieces of output. The supervisor acknowledges both by
   count, so after a reconnection nothing is lost or repeated.
4. An agent that cannot connect prints plain lines on the launcher's stderr (`plain.py`).
"""
