"""The hooks into each framework. A module's `HOOKS` maps a module of the framework to what runs after its import."""
