"""The table of cases, and the asv suite on it. asv imports every module in here."""
