"""What is deployed: thin programs over streamopt's public interface."""
