"""Our training steps beside the authors'. See docs/performance.md."""
