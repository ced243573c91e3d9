"""soilcnn's patch network, in a form whose every configuration runs exactly on entire tiles."""
