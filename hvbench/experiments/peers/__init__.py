"""What hvbench's speed is held against: the same models, as a competent user of each framework writes them."""
