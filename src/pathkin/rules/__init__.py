"""The selection stage that all methods share: boost, diversify, cap, explore, pin and page."""
