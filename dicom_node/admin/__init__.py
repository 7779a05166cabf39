"""What an administrator can search for and do, in the console and the commands alike."""
