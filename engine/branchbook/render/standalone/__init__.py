"""The one HTML file that a colleague opens. The app's own renderer draws its cells."""
