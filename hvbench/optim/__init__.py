"""Update rules: functions of plain variables and gradients."""
