"""Training on shards that stay put: each pass reduces their losses and gradients."""
