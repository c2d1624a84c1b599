"""The agents' TCP link, over which records, clocks and heartbeats travel beside the job's collectives."""
