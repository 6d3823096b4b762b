"""The posterior of ROVAE's scores: the engines that find it, and the answers that it gives."""
