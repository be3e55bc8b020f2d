"""Turn images into features: transforms, feature extraction, training views and their caches."""
