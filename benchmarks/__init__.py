"""Speed and memory, each as a ratio against a peer in the same run. See docs/design/performance.md."""
