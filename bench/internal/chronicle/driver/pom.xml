<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>strake</groupId>
  <artifactId>chronicle-driver</artifactId>
  <version>1</version>
  <description>Runs Chronicle Queue for Strake's benchmark.</description>
  <dependencies>
    <dependency>
      <groupId>net.openhft</groupId>
      <artifactId>chronicle-queue</artifactId>
      <version>2026.4</version>
    </dependency>
  </dependencies>
  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <outputFile>classpath</outputFile>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
