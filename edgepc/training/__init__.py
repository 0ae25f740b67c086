"""What every structure's training shares: settings, features, scaling, validation splits and calibration."""
