"""What a process keeps for each upstream: its addresses, its pools and its credentials."""
