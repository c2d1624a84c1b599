"""From the flight recorder's dumps of all ranks to the fault of their job."""
