"""The default update rule: four Kalman filters over the weights, blended by how well they do."""
